// The panel's operation buttons: one Tab stop, with arrow keys, typed names and multi-touch.

import { createElement, getElement, setChildren } from "./dom.js";

const [grid, hint] = ["buttons", "typed"].map(getElement);
const HINT = "Keyboard: type a button’s name or use the arrow keys, then press Enter.";
let typedText = "";

/** A name that equals `typedText` takes precedence over one that only starts with it. */
function findTypedButton() {
  const matches = [...grid.children].filter((button) => button.textContent.toLowerCase().startsWith(typedText));
  return matches.find((button) => button.textContent.length === typedText.length) ?? matches[0];
}

function setTypedText(text) {
  typedText = text;
  const button = text && findTypedButton();
  if (button) button.focus();
  setChildren(hint, text ? `Typed “${text}”: ${button ? `Enter presses ${button.textContent}.` : "no such button. Esc clears it."}` : HINT);
}
setTypedText("");

/** Focus the button that last had the focus, or else the first. */
export const focusGrid = () => grid.querySelector("[tabindex='0']")?.focus({ preventScroll: true });

/** Draw a button for each of `names`. A press calls `onPress(name, time)`, with `time` as from `performance.now`. */
export function drawGrid(names, onPress) {
  grid.style.setProperty("--width", names.some((name) => name.length > 5) ? "150px" : "76px");
  setChildren(grid, names.map((name, index) => {
    const handlePress = (event) => {
      setTypedText("");
      onPress(name, event.timeStamp);
    };
    // Overlapping touches cause no click, so a pointer presses on contact. A key's click has no `pointerType`.
    const onpointerdown = (event) => event.button === 0 && handlePress(event);
    return createElement("button", { tabIndex: index ? -1 : 0, onpointerdown, onclick: (event) => event.pointerType || handlePress(event) }, name);
  }));
}

grid.addEventListener("focusin", ({ target }) => {
  for (const button of grid.children) button.tabIndex = button === target ? 0 : -1;
});

addEventListener("keydown", (event) => {
  const isInField = event.target.matches("input:not([type=checkbox]), select, textarea");
  if (!grid.checkVisibility() || isInField || event.ctrlKey || event.altKey || event.metaKey) return;
  const columnCount = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const offset = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columnCount, ArrowDown: columnCount }[event.key];
  if (offset) {
    const buttons = [...grid.children];
    setTypedText("");
    if (grid.contains(event.target)) buttons[buttons.indexOf(event.target) + offset]?.focus();
    else focusGrid();
  } else if (event.key === "Escape") setTypedText("");
  else if (event.key === "Backspace") setTypedText(typedText.slice(0, -1));
  else if (event.key === "Enter" && typedText) findTypedButton()?.dispatchEvent(new PointerEvent("click")) ?? setTypedText("");
  else if (event.key.length === 1 && (event.key !== " " || typedText)) setTypedText(typedText + (event.repeat ? "" : event.key.toLowerCase()));
  else return;
  event.preventDefault();
});
