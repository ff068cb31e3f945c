-- Tests in the manner of LuaUnit: its assertions, and its way to find tests among the globals.

local parts = ...
local ordered = parts.library.pairs

local function shown(value, depth)
  if type(value) == "string" then return (string.gsub(string.format("%q", value), "\n", "n")) end
  if type(value) ~= "table" or (depth or 0) > 3 then return tostring(value) end
  local items = {}
  for key, item in ordered(value) do
    items[#items + 1] = (key == #items + 1 and "" or tostring(key) .. " = ") .. shown(item, (depth or 0) + 1)
  end
  return "{" .. table.concat(items, ", ") .. "}"
end

local function equal(one, other)
  if one == other or type(one) ~= "table" or type(other) ~= "table" then return one == other end
  for key, item in pairs(one) do
    if not equal(item, other[key]) then return false end
  end
  for key in pairs(other) do
    if one[key] == nil then return false end
  end
  return true
end

local function count(items, wanted)
  local found = 0
  for _, item in next, items do found = found + (equal(item, wanted) and 1 or 0) end
  return found
end

local function same_items(one, other)
  for _, items in ipairs({ one, other }) do
    for _, item in next, items do
      if count(one, item) ~= count(other, item) then return false end
    end
  end
  return true
end

local lu = { EPS = 2 ^ -52 }

-- `holds` gets the actual value and the expected one. With a `negative`, both forms are made.
local function assertion(name, negative, wording, holds)
  local function make(wanted)
    return function(actual, expected, ...)
      if (holds(actual, expected, ...) and true or false) ~= wanted then
        local what = string.gsub(wording, "@", function() return shown(expected) end)
        local hint = expected
        if string.find(wording, "@", 1, true) then hint = ... end
        hint = type(hint) == "string" and hint .. ": " or ""
        error(hint .. "expected " .. (wanted and "" or "not ") .. what .. ", but got " .. shown(actual), 0)
      end
    end
  end
  lu["assert" .. name] = make(true)
  if negative then lu["assert" .. negative] = make(false) end
end

local function contains(text, part, is_pattern)
  return type(text) == "string" and string.find(text, part, 1, not is_pattern)
end

assertion("Equals", "NotEquals", "@", equal)
assertion("Is", "NotIs", "the very same as @", rawequal)
assertion("ItemsEquals", nil, "the items of @", same_items)
assertion("TableContains", "NotTableContains", "a table with @", function(items, item) return count(items, item) > 0 end)
assertion("StrContains", "NotStrContains", "a string with @", contains)
assertion("StrIContains", "NotStrIContains", "a string with @ in any case", function(text, part)
  return contains(string.lower(text), string.lower(part))
end)
assertion("StrMatches", nil, "a string that matches @", function(text, pattern)
  return contains(text, "^" .. string.match(pattern, "^%^?(.-)%$?$") .. "$", true)
end)
assertion("AlmostEquals", "NotAlmostEquals", "about @", function(one, other, margin)
  return math.abs(one - other) <= (margin or lu.EPS)
end)
assertion("EvalToTrue", "EvalToFalse", "a true value", function(value) return value end)
for name, value in next, { True = true, False = false } do
  assertion(name, "Not" .. name, tostring(value), function(actual) return actual == value end)
  lu["assertIs" .. name], lu["assertNotIs" .. name] = lu["assert" .. name], lu["assertNot" .. name]
end
for _, name in ipairs({ "Nil", "Number", "String", "Table", "Boolean", "Function" }) do
  local kind = string.lower(name)
  assertion("Is" .. name, "NotIs" .. name, kind == "nil" and kind or "a " .. kind, function(value) return type(value) == kind end)
  lu["assert" .. name], lu["assertNot" .. name] = lu["assertIs" .. name], lu["assertNotIs" .. name]
end

function lu.assertError(work, ...)
  local went_well, message = pcall(work, ...)
  if went_well then error("expected an error, but there was none", 0) end
  return message
end

for suffix, check in next, { Contains = lu.assertStrContains, Equals = lu.assertEquals, Matches = lu.assertStrMatches } do
  lu["assertErrorMsg" .. suffix] = function(expected, ...) check(lu.assertError(...), expected) end
end

function lu.assertErrorMsgContentEquals(expected, ...)
  lu.assertEquals((string.gsub(tostring(lu.assertError(...)), "^.-:%d+: ", "")), expected)
end

for name, check in ordered(lu) do
  lu[string.gsub(name, "(%l)(%u)", function(before, first) return before .. "_" .. string.lower(first) end)] = check
end

function lu.fail(message) error(message or "it failed", 0) end
function lu.failIf(condition, message) return condition and lu.fail(message) end
lu.prettystr = shown

-- These end a test early, and it passes.
local OVER = {}
function lu.success() error(OVER) end
function lu.successIf(condition) return condition and error(OVER) end
function lu.runOnlyIf(condition) return condition or error(OVER) end
lu.skip, lu.skipIf = lu.success, lu.successIf

-- A file's last line starts LuaUnit's own runner. Here each test is run by itself.
local runner = { run = function() return 0 end, setOutputType = function() end, setVerbosity = function() end }
runner.runSuite, runner.new = runner.run, function() return runner end
function runner.runSuiteByInstances() error("tests are found by name: make each a global that begins with `test`", 0) end
lu.LuaUnit, lu.run = runner, runner.run

local function is_test(name)
  return type(name) == "string" and string.find(name, "^[Tt]est")
end

local function names(globals)
  local found = {}
  for name, value in ordered(globals) do
    if is_test(name) and type(value) == "function" then found[#found + 1] = name end
    local class, seen = is_test(name) and value, {}
    while type(class) == "table" and not seen[class] do
      for method, body in ordered(class) do
        if is_test(method) and type(body) == "function" and not seen[method] then found[#found + 1] = name .. "." .. method end
        seen[method] = true
      end
      seen[class], class = true, (getmetatable(class) or {}).__index
    end
  end
  return found
end

local function perform(globals, name)
  local class, method = string.match(name, "^([^.]*)%.(.*)$")
  if not class then return globals[name]() end
  local suite = globals[class]
  local function step(...)
    for _, spelling in ipairs({ ... }) do
      if suite[spelling] then return suite[spelling](suite) end
    end
  end
  step("setupClass")
  step("setUp", "setup", "SetUp", "Setup")
  step(method)
  step("tearDown", "teardown", "TearDown", "Teardown")
  step("teardownClass")
end

local function run(globals, name)
  local went_well, why = xpcall(perform, function(why)
    local level = 1
    repeat
      level = level + 1
      local frame = debug.getinfo(level, "Sl")
      if frame and string.find(frame.source, "^@") and why ~= OVER and not string.find(tostring(why), "^[^:%s]+%.lua:%d+:") then
        return frame.short_src .. ":" .. frame.currentline .. ": " .. tostring(why)
      end
    until not frame
    return why
  end, globals, name)
  if not went_well and why ~= OVER then error(why, 0) end
end

return { module = lu, names = names, run = run }
