// Both WASM modules, loaded and joined.
import { readFileSync } from "node:fs";
import * as rota from "../../web/pkg/rota_web.js";
import * as lua from "../../web/pkg/rota_web_lua.js";

const bytes = (name) => readFileSync(new URL(`../../web/pkg/${name}_bg.wasm`, import.meta.url));

rota.initSync({ module: bytes("rota_web") });
lua.initSync({ module: bytes("rota_web_lua") });
rota.use_lua(lua.run_lua);

export const { simulate } = rota;
export const { run_lua } = lua;
