// Brings a part of the page up to date without rebuilding it.
import type { Child } from "../dom";

const isAlike = (one: Node, other: Node) => one.cloneNode().isEqualNode(other.cloneNode());

/**
 * Replaces only the nodes that differ, so that the focus, a selection and a half-made click outlast
 * a figure that changes beside them. A kept element keeps its old listeners, so its attributes must
 * say all that they depend on.
 */
export function patch(parent: Node, ...children: Child[]): void {
  const wanted = children.filter((child): child is Node | string => !!child);
  wanted.forEach((child, index) => {
    const node = typeof child === "string" ? new Text(child) : child;
    const old = parent.childNodes[index];
    if (!old) parent.appendChild(node);
    else if (isAlike(old, node)) patch(old, ...node.childNodes);
    else old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}
