//! The lines of a file that hold code, as the compiler numbers them.

use std::collections::{BTreeMap, BTreeSet};

use lua_types::closure::LuaClosure;
use lua_types::proto::LuaProto;
use lua_types::value::LuaValue;
use omnilua::LuaRuntime;

pub type Lines = BTreeMap<String, BTreeSet<i32>>;

pub fn of_files(files: &BTreeMap<String, String>) -> Lines {
    files.iter().filter_map(|(name, text)| Some((name.clone(), of_text(text)?))).collect()
}

fn of_text(text: &str) -> Option<BTreeSet<i32>> {
    let mut runtime = LuaRuntime::new().ok()?;
    let state = runtime.state_mut();
    let _heap = lua_gc::HeapGuard::push(&state.global().heap);
    let text = if text.starts_with('#') { format!("--{text}") } else { text.into() };
    lua_stdlib::auxlib::load_buffer(state, text.as_bytes(), b"=").ok()?;
    let LuaValue::Function(LuaClosure::Lua(chunk)) = state.pop() else { return None };
    let mut lines = BTreeSet::new();
    gather(&chunk.proto, &mut lines);
    // The compiler gives `end` and `else` lines the jumps and returns that it adds itself.
    let rows: Vec<&str> =
        text.lines().map(|row| row.split("--").next().unwrap_or(row).trim()).collect();
    let is_code =
        |row: &&str| !["", "end", "else"].contains(&row.trim_end_matches([')', ',', ';']));
    lines.retain(|&line| rows.get((line as usize).wrapping_sub(1)).is_some_and(is_code));
    Some(lines)
}

fn gather(function: &LuaProto, lines: &mut BTreeSet<i32>) {
    let mut line = function.linedefined;
    for (pc, &step) in (0..).zip(&function.lineinfo) {
        let absolute = function.abslineinfo.iter().find(|entry| step == i8::MIN && entry.pc == pc);
        line = absolute.map_or(line + i32::from(step), |entry| entry.line);
        // Collecting `...` comes before any hook.
        if pc > 0 || !function.is_vararg {
            lines.insert(line);
        }
    }
    for inner in &function.p {
        gather(inner, lines);
    }
}
