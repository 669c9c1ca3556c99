// Helpers for the DOM and the server. Strings are only ever inserted as text nodes.

export const $ = (selector) => document.querySelector(selector);
export const settings = JSON.parse($("#settings").textContent);
export const formatCount = (count) => count.toLocaleString("en");
export const makeHash = (query) => "#" + encodeURIComponent(JSON.stringify(query));

export function createElement(tag, { color, ...properties } = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  if (color) element.style.setProperty("--color", color);
  element.append(...children.filter(Boolean));
  return element;
}

// Send a GET request, or a POST request if there is a body. Throw the server's error message.
export async function requestJson(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch("/api/" + path, options).catch(() => {
    throw new Error("The server does not respond. Changes cannot be stored until it is restarted.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export function showStatus(text, isError = false) {
  Object.assign($("#status"), { textContent: text, title: text, className: isError ? "error" : "" });
}

// Show a modal form, which stays open with the message if onSubmit(...values) throws.
export function showPrompt(title, hint, fields, onSubmit) {
  const dialog = $("#prompt");
  const notice = dialog.querySelector(".notice");
  dialog.querySelector("h2").textContent = title;
  dialog.querySelector(".hint").textContent = hint;
  notice.hidden = true;
  $("#fields").replaceChildren(...fields);
  dialog.querySelector("[type=button]").onclick = () => dialog.close();
  dialog.querySelector("form").onsubmit = async (event) => {
    event.preventDefault();
    const values = Array.from(dialog.querySelectorAll("input, select"), (field) => field.value);
    document.activeElement.blur(); // Otherwise the closed field can receive the next key.
    dialog.close();
    try {
      await onSubmit(...values);
    } catch (error) {
      showPrompt(title, hint, fields, onSubmit);
      Object.assign(notice, { hidden: false, textContent: error.message });
    }
  };
  dialog.showModal();
  dialog.querySelector("input")?.select();
}

// Return a text input and its list of completions.
export function createTextFields(label, value, choices) {
  const input = createElement("input", { value, ariaLabel: label, required: true, autocomplete: "off" });
  input.setAttribute("list", "choices");
  return [input, createElement("datalist", { id: "choices" }, ...choices.map((choice) => new Option("", choice)))];
}
