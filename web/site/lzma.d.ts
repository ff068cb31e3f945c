// The plugin in vite.config.ts answers these imports.
declare module "*?lzma" {
  const address: string;
  export default address;
}

// The package gives its source as its types, and that does not pass the checks in tsconfig.json.
declare module "lzma1" {
  export function decompress(data: ArrayBuffer): Uint8Array<ArrayBuffer>;
}
