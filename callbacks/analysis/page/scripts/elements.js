// Makes elements. Text goes in as text nodes, so a user's words are never read as HTML.
"use strict";

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const swatch = (colour) => html("i", { class: "swatch", style: `color: ${colour}` });
const counted = (count, noun) => `${withCommas(count)} ${noun}${count === 1 ? "" : "s"}`;

function allNamesOf(runs) {
  return runs.map((run) => run.name).sort((a, b) => a.localeCompare(b, "en", { numeric: true })).join(", ");
}

function namesOf(runs) {
  const own = [...new Set(runs)];
  return allNamesOf(own.slice(0, 3)) + (own.length > 3 ? ` and ${own.length - 3} more` : "");
}
