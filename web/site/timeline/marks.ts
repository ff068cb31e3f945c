// How each thing on the timeline looks. The legend draws with the same functions.

export type Pen = CanvasRenderingContext2D;

export interface Box {
  x: number;
  y: number;
  w: number;
  h: number;
}

/** Paul Tol's light scheme: distinct to colour-blind eyes, and made to carry dark text. */
const USER_COLOURS = [
  "#77aadd",
  "#ee8866",
  "#44bb99",
  "#eedd88",
  "#ffaabb",
  "#99ddff",
  "#bbcc33",
  "#aaaa00",
];
export const BAR_INK = "#10151c";

/** As `#rrggbb`. Beyond the scheme, hues step by the golden angle, so that none comes back. */
export function userColour(user: number): string {
  const listed = USER_COLOURS[user];
  if (listed) return listed;
  const nth = user - USER_COLOURS.length;
  const hue = 275 + nth * 137.508;
  const [middle, swing] = nth % 2 === 0 ? [195, 45] : [220, 30];
  const channels = [0, 120, 240].map((peak) =>
    Math.round(middle + swing * Math.cos(((hue - peak) * Math.PI) / 180)).toString(16),
  );
  return `#${channels.join("")}`;
}

export const darkScheme = matchMedia("(prefers-color-scheme: dark)");

export function readTheme() {
  const style = getComputedStyle(document.documentElement);
  const read = (name: string) => style.getPropertyValue(name);
  return {
    surface: read("--surface"),
    ink: read("--ink"),
    muted: read("--muted"),
    line: read("--line"),
    accent: read("--accent"),
    owned: read("--owned"),
    booked: read("--booked"),
    bad: read("--bad"),
    font: style.fontFamily,
  };
}

export type Theme = ReturnType<typeof readTheme>;

/** Sizes a canvas in CSS pixels, sharp on a dense screen. This clears it. */
export function penFor(canvas: HTMLCanvasElement, width: number, height: number): Pen {
  const [wide, high] = [
    Math.round(width * devicePixelRatio),
    Math.round(height * devicePixelRatio),
  ];
  if (canvas.width !== wide || canvas.height !== high)
    Object.assign(canvas, { width: wide, height: high });
  const pen = canvas.getContext("2d") as Pen;
  pen.reset();
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.textBaseline = "middle";
  return pen;
}

export function rectangle(pen: Pen, { x, y, w, h }: Box, fill: string | CanvasPattern): void {
  pen.fillStyle = fill;
  pen.fillRect(x, y, w, h);
}

export function polygon(pen: Pen, fill: string, ...points: [number, number][]): void {
  pen.fillStyle = fill;
  pen.beginPath();
  for (const point of points) pen.lineTo(...point);
  pen.fill();
}

function pattern(draw: (pen: Pen) => void): CanvasPattern {
  const tile = Object.assign(document.createElement("canvas"), { width: 8, height: 8 });
  const pen = tile.getContext("2d") as Pen;
  draw(pen);
  return pen.createPattern(tile, "repeat") as CanvasPattern;
}

const DOTS = pattern((pen) => {
  for (const at of [1, 5]) rectangle(pen, { x: at, y: at, w: 2, h: 2 }, `${BAR_INK}70`);
});
const HATCH = pattern((pen) => {
  pen.strokeStyle = `${BAR_INK}90`;
  pen.stroke(new Path2D("M-1 9L9 -1M-1 1L1 -1M7 9L9 7"));
});
const TEETH = pattern((pen) => rectangle(pen, { x: 0, y: 0, w: 4, h: 8 }, BAR_INK));

export function body(pen: Pen, box: Box, colour: string): void {
  pen.fillStyle = colour;
  pen.beginPath();
  pen.roundRect(box.x, box.y, box.w, box.h, Math.min(4, box.h / 5));
  pen.fill();
}

export const backfilled = (pen: Pen, box: Box) => rectangle(pen, box, DOTS);
export const lost = (pen: Pen, box: Box) => rectangle(pen, box, HATCH);

export function borrowed(pen: Pen, box: Box): void {
  const h = Math.min(4, box.h / 3);
  rectangle(pen, { ...box, y: box.y + box.h - h, h }, TEETH);
}

/** `box` is the grace. The notch marks the preemption even when that is too short to see. */
export function grace(pen: Pen, box: Box, theme: Theme): void {
  const { x, y, h } = box;
  const size = Math.min(6, h / 2);
  rectangle(pen, { ...box, w: Math.max(box.w, 2) }, theme.bad);
  polygon(pen, theme.ink, [x - size, y - 2], [x + size, y - 2], [x, y + size * 1.4]);
}

export function outline(pen: Pen, box: Box, colour: string, width: number, dash: number[] = []) {
  pen.strokeStyle = colour;
  pen.lineWidth = Math.min(width, Math.max(box.h / 4, 1));
  pen.setLineDash(dash);
  pen.strokeRect(box.x, box.y, box.w, box.h);
  pen.setLineDash([]);
}

export function reserved(pen: Pen, box: Box, theme: Theme): void {
  outline(pen, box, theme.accent, 2, [6, 4]);
}

/** A booking's tint goes under the bars, and its frame over them. */
export const bookedTint = (pen: Pen, box: Box, theme: Theme) =>
  rectangle(pen, box, `${theme.booked}28`);
export const bookedFrame = (pen: Pen, box: Box, theme: Theme) => outline(pen, box, theme.booked, 2);

/** An expected run is hollow, to tell it from one that really happens. */
export function expected(pen: Pen, box: Box, colour: string, theme: Theme): void {
  rectangle(pen, box, theme.surface);
  rectangle(pen, box, `${colour}40`);
  if (box.w >= 3) outline(pen, { ...box, x: box.x + 1, w: box.w - 2 }, theme.ink, 1, [4, 3]);
}

/** Stripes, wider than those of lost work and leaning the other way. */
export function closed(pen: Pen, box: Box, colour: string): void {
  const stripes = pattern((tile) => {
    tile.strokeStyle = colour;
    tile.globalAlpha = 0.45;
    tile.lineWidth = 2;
    tile.stroke(new Path2D("M-1 -1L9 9M-1 7L1 9M7 -1L9 1"));
  });
  rectangle(pen, box, stripes);
}

export function warning(pen: Pen, x: number, y: number, size: number, theme: Theme): void {
  polygon(pen, theme.bad, [x - size, y + size], [x, y - size], [x + size, y + size]);
}

/** A whisker along the foot of `box`, which ends where the time limit does. */
export function limit(pen: Pen, { x, y, w, h }: Box, theme: Theme): void {
  const tick = Math.min(14, h);
  rectangle(pen, { x, y: y + h - 1, w, h: 1.5 }, theme.ink);
  rectangle(pen, { x: x + w - 2, y: y + h - tick, w: 2, h: tick }, theme.ink);
}

export function diamond(pen: Pen, x: number, y: number, size: number, theme: Theme): void {
  polygon(pen, theme.ink, [x - size, y], [x, y - size], [x + size, y], [x, y + size]);
}

/** `text`, cut to fit `width`; empty if too little would be left. */
export function fitted(pen: Pen, whole: string, width: number): string {
  const text = whole.slice(0, 120);
  const needed = pen.measureText(text).width;
  if (needed <= width) return text;
  const kept = Math.floor((text.length * width) / needed) - (text.length > 8 ? 2 : 1);
  return kept < 2 ? "" : `${text.slice(0, kept)}…`;
}

/** A small label on a solid background, whose top left corner is that of `box`. */
export function tag(pen: Pen, box: Box, label: string, colour: string, theme: Theme): void {
  pen.font = `600 11px ${theme.font}`;
  const text = fitted(pen, label, box.w - 8);
  if (!text) return;
  body(pen, { ...box, w: pen.measureText(text).width + 8, h: 14 }, colour);
  pen.fillStyle = theme.surface;
  pen.fillText(text, box.x + 4, box.y + 7.5);
}
