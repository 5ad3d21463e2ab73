// Small helpers for the page. Whatever a user or the server wrote goes into it as text, never as markup.

export const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map(element => [element.id, element]));

export const element = (tag, properties = {}) => Object.assign(document.createElement(tag), properties);

export const button = (textContent, onclick, properties) => element("button", { type: "button", textContent, onclick, ...properties });

// Set only the properties that differ, since setting one makes the browser lay the page out again.
export function update(part, properties) {
  for (const [name, value] of Object.entries(properties)) if (typeof value === "function" || String(part[name]) !== String(value)) part[name] = value;
}

export const sleep = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds));

// Give `list` a child for each item, made from its template or by `make`. Children are reused, so the focus stays.
export function fill(list, items, show, make = () => ui[list.dataset.template].content.firstElementChild.cloneNode(true)) {
  while (list.children.length > items.length) list.lastElementChild.remove();
  items.forEach((item, index) => show(list.children[index] ?? list.appendChild(make()), item, index));
}

// `options` are pairs of a value and a label.
export const setOptions = (select, options) => fill(select, options,
  (option, [value, text = value, disabled = false]) => update(option, { text, value, disabled }), () => new Option("", ""));

// A message about something that the user did. It stays until it is clicked, or until they do something else.
export const notify = (text, kind = "error") => update(ui.notice, { textContent: text, className: kind });

// An event handler whose errors become a notice. The page is busy until it ends.
let pending = 0;
export const reporting = action => async event => {
  event?.preventDefault();
  notify("");
  document.body.ariaBusy = ++pending > 0;
  try {
    await action(event);
  } catch (error) {
    notify(error.message);
  } finally {
    document.body.ariaBusy = --pending > 0;
  }
};
