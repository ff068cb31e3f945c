// The stretch of time on screen. Charts that share one viewport pan and zoom together.

const MIN_SPAN = 10;
/** Leaves room after the last bar for its time limit and the last label. */
const MARGIN = 1.03;

export class Viewport {
  start = 0;
  span = 60;
  private whole = 60;
  private readonly listeners: (() => void)[] = [];

  onChange(listener: () => void): void {
    this.listeners.push(listener);
  }

  /** Keeps showing everything, unless the person has zoomed in. */
  setEnd(end: number): void {
    const fitted = this.span >= this.whole;
    this.whole = Math.max(end, 60) * MARGIN;
    this.show(this.start, fitted ? this.whole : this.span);
  }

  /** As `setEnd`, for a timeline whose time 0 has moved `by` later. The same moments stay in view. */
  slide(by: number, end: number): void {
    this.start -= by;
    this.setEnd(end);
  }

  fit(): void {
    this.show(0, this.whole);
  }

  pan(fraction: number): void {
    this.show(this.start + fraction * this.span, this.span);
  }

  /** `anchor` is the time that stays where it is. */
  zoom(factor: number, anchor: number): void {
    const fixed = this.contains(anchor) ? anchor : this.start + this.span / 2;
    const span = Math.min(Math.max(this.span / factor, MIN_SPAN), this.whole);
    this.show(fixed - ((fixed - this.start) / this.span) * span, span);
  }

  reveal(time: number): void {
    if (!this.contains(time)) this.show(time - this.span * 0.1, this.span);
  }

  private contains(time: number): boolean {
    return time >= this.start && time <= this.start + this.span;
  }

  show(start: number, span: number): void {
    this.span = Math.min(span, this.whole);
    this.start = Math.max(0, Math.min(start, this.whole - this.span));
    for (const listener of this.listeners) listener();
  }
}
