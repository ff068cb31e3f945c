-- Lua's own library, as a script gets it. Each call starts from a fresh copy, so that none can
-- change what a later one sees.

local strings, format, sort = getmetatable(""), string.format, table.sort

-- A table that reads through to `shared` and keeps what is written to itself.
local function overlay(shared)
  return setmetatable({}, { __index = shared, __pairs = function() return next, shared end })
end

-- Lua leaves the order open, and a verdict must not depend on the interpreter.
local function ordered_pairs(items)
  local meta = getmetatable(items)
  if type(meta) == "table" and meta.__pairs then
    local step, state, first = pairs(items)
    if step ~= next then return step, state, first end
    items = state
  elseif type(items) ~= "table" then
    error("bad argument #1 to 'pairs' (table expected, got " .. type(items) .. ")", 2)
  end
  local groups = { number = {}, string = {}, other = {} }
  for key in next, items do
    local group = groups[type(key)] or groups.other
    group[#group + 1] = key
  end
  local keys, at = groups.number, 0
  sort(keys)
  sort(groups.string)
  table.move(groups.string, 1, #groups.string, #keys + 1, keys)
  table.move(groups.other, 1, #groups.other, #keys + 1, keys)
  return function()
    repeat at = at + 1 until keys[at] == nil or rawget(items, keys[at]) ~= nil
    if keys[at] ~= nil then return keys[at], rawget(items, keys[at]) end
  end
end

-- As in Lua 5.1, `%u` is known, `%d` takes any number, and `%s` gives a whole number no `.0`.
local function lenient_format(pattern, ...)
  local values, at = table.pack(...), 0
  pattern = string.gsub(pattern, "(%%[-+ #0-9.]*)(.)", function(flags, kind)
    if kind == "%" then return end
    at = at + 1
    if kind == "s" and math.type(values[at]) == "float" then values[at] = math.tointeger(values[at]) or values[at] end
    if not string.find("diuxXoc", kind, 1, true) then return end
    local number = tonumber(values[at])
    if math.type(number) == "float" then
      values[at] = math.tointeger((math.modf(number))) or math.maxinteger
    end
    return kind == "u" and flags .. "d" or nil
  end)
  return format(pattern, table.unpack(values, 1, values.n))
end

local function extended(library, more)
  for name, value in next, library do
    if more[name] == nil then more[name] = value end
  end
  return more
end

local libraries = {
  string = extended(string, { format = lenient_format, gfind = string.gmatch }),
  table = extended(table, { getn = rawlen }),
  math = extended(math, { mod = math.fmod, pow = function(base, power) return base ^ power end }),
  utf8 = utf8,
  coroutine = coroutine,
  debug = {
    traceback = debug.traceback,
    -- Scripts cut their folder out of `source`, so it has one.
    getinfo = function(what, fields)
      local info = debug.getinfo(type(what) == "number" and what + 1 or what, fields or "nSluf")
      if info and info.source then info.source = string.gsub(info.source, "^@", "@./") end
      return info
    end,
  },
}

-- A finaliser would run outside the limits.
local function set_metatable(object, meta)
  if type(meta) == "table" and rawget(meta, "__gc") ~= nil then error("a policy cannot use __gc", 2) end
  return setmetatable(object, meta)
end

local function fresh()
  local globals = {
    _VERSION = _VERSION, assert = assert, error = error, getmetatable = getmetatable, ipairs = ipairs,
    next = next, pairs = ordered_pairs, pcall = pcall, rawequal = rawequal, rawget = rawget,
    rawlen = rawlen, rawset = rawset, select = select, setmetatable = set_metatable,
    tonumber = tonumber, tostring = tostring, type = type, unpack = table.unpack, xpcall = xpcall,
    collectgarbage = function(what) return collectgarbage(what == "count" and what or "step") end,
  }
  for name, library in next, libraries do globals[name] = overlay(library) end
  globals._G, strings.__index = globals, globals.string
  return globals
end

return { fresh = fresh, overlay = overlay, pairs = ordered_pairs, format = lenient_format }
