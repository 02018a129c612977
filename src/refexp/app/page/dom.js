export const $ = (id) => document.getElementById(id);

/** Strings among `children` become text, never markup. */
export function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}
