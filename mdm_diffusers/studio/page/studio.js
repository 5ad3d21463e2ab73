// Starts the page. Each module watches the record (work.js) and shows its own part of it.

import { notify, setOptions, ui } from "./dom.js";
import { showDownload } from "./download.js";
import { forgetUnused } from "./files.js";
import { showFields } from "./form.js";
import { settings } from "./server.js";
import { change, state, watch } from "./work.js";
import "./clips.js";
import "./history.js";
import "./lesson.js";
import "./map.js";

for (const [id, formats] of Object.entries(settings.accepts)) {
  ui[id].accept = formats;
  const note = ui[id].parentElement.querySelector("small:empty");
  if (note) note.textContent = formats.map(format => format.slice(1).toUpperCase()).join(", ");
}
ui["lesson-clips"].accept = settings.lessonFormats;
setOptions(ui.hands, [["", "as they are"], ...settings.hands.map(name => [name])]);
setOptions(ui["hand-shapes"], settings.hands.map(name => [name]));
ui.notice.onclick = () => notify("");

watch(showFields); // after the others, which make the rows and the options that it fills in
watch(showDownload);
change();
forgetUnused(state);
