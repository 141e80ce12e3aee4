// Updating the page in place. A node that is replaced or moved loses its focus and
// the selection in it, so nothing here touches one that is already right.
// Text only ever becomes a text node.

export const byId = (id) => document.getElementById(id);

export const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

export function create(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// setClipped is for text that may be too long for its place.
export function setClipped(node, text) {
  if (node.textContent !== text) node.textContent = node.title = text;
}

// setTone takes one of the tones in frame.css, or nothing for grey.
export function setTone(node, tone = "") {
  if (node.dataset.tone !== tone) node.dataset.tone = tone;
}

export function hasSelection(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

// isInUse reports whether someone is pointing at, tabbing through or selecting a part of the node.
export function isInUse(node) {
  return (matchMedia("(hover: hover)").matches && node.matches(":hover")) || node.querySelector(":focus-visible") !== null || hasSelection(node);
}

// keyedList returns a function that gives the parent one child for each item.
// make(item) returns a new child, and a function that updates it with an item.
// With keepOrder, the children stay where they are and new ones go last.
export function keyedList(parent, keyOf, make) {
  const entries = new Map();
  return (items, keepOrder = false) => {
    const wanted = new Map(items.map((item) => [keyOf(item), item]));
    for (const [key, { node }] of entries) {
      if (!wanted.has(key)) {
        node.remove();
        entries.delete(key);
      }
    }
    let next = parent.firstElementChild;
    for (const [key, item] of wanted) {
      if (!entries.has(key)) entries.set(key, make(item));
      const { node, update } = entries.get(key);
      update(item);
      if (keepOrder) {
        if (!node.parentNode) parent.append(node);
      } else if (node === next) {
        next = node.nextElementSibling;
      } else {
        parent.insertBefore(node, next);
      }
    }
  };
}
