// Small helpers for the page. Whatever a user or the server wrote goes into it as text, never as markup.

export const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map(element => [element.id, element]));

export const element = (tag, properties = {}) => Object.assign(document.createElement(tag), properties);

export const button = (textContent, onclick, properties) => element("button", { type: "button", textContent, onclick, ...properties });

export const sleep = milliseconds => new Promise(resolve => setTimeout(resolve, milliseconds));

// Give `list` a child for each item, made from its template or by `make`. Children are reused, so the focus stays.
export function fill(list, items, update, make = () => ui[list.dataset.template].content.firstElementChild.cloneNode(true)) {
  while (list.children.length > items.length) list.lastElementChild.remove();
  items.forEach((item, index) => update(list.children[index] ?? list.appendChild(make()), item, index));
}

// `options` are pairs of a value and a label.
export const setOptions = (select, options) => fill(select, options, (option, [value, text = value, disabled = false]) => {
  if (option.value !== value || option.text !== text || option.disabled !== disabled) Object.assign(option, { value, text, disabled });
}, () => new Option());

// A message about something that the user did. It stays until it is clicked, or until they do something else.
export const notify = (text, kind = "error") => Object.assign(ui.notice, { textContent: text, className: kind });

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
