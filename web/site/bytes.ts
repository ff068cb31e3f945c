// Compresses, expands and saves bytes.
import { h } from "./dom";

export const MEGABYTE = 1024 * 1024;

export async function compress(text: string): Promise<Uint8Array> {
  const stream = new Blob([text]).stream().pipeThrough(new CompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** Stops at `maxBytes`, since a few kilobytes can expand to more than the page can hold. */
export async function expand(packed: Blob, format: CompressionFormat, maxBytes: number) {
  const reader = packed.stream().pipeThrough(new DecompressionStream(format)).getReader();
  const damaged = () => Promise.reject(new Error("It is damaged or cut short."));
  const chunks: BlobPart[] = [];
  let size = 0;
  for (;;) {
    const { done, value } = await reader.read().catch(damaged);
    if (done) return new Blob(chunks);
    size += value.length;
    if (size > maxBytes) {
      await reader.cancel();
      throw new Error(`It expands to more than ${maxBytes / MEGABYTE} MB.`);
    }
    chunks.push(value);
  }
}

export function download(name: string, text: string): void {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
