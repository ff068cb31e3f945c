-- `io` and `os`. A call's own answers come first, and the host decides on all else.

local _, reach = ...
local find, match, sub = string.find, string.match, string.sub

local host = {}
local call

function host.begin(new)
  call = new
  call.answers = call.answers or {}
  for _, kind in ipairs({ "files", "commands", "env" }) do call.answers[kind] = call.answers[kind] or {} end
end

local function ask(verb, target, data)
  if type(target) ~= "string" then error("a string was expected, not " .. type(target), 0) end
  local files = call.answers.files
  local given = call.answers[verb == "run" and "commands" or verb == "env" and "env" or "files"][target]
  if given ~= nil and verb == "run" then
    if type(given) ~= "table" then given = { output = given or "", status = given and 0 or 1 } end
    return { data = given.output or "", status = given.status or 0 }
  elseif given ~= nil and (verb == "read" or verb == "env") then
    return given and { data = given } or { failure = "No such file or directory" }
  elseif given ~= nil then
    files[target] = verb ~= "remove" and (verb == "append" and given or "") .. data
    return {}
  end
  local answer = reach(verb, target, data or "")
  if answer.fault then error(answer.fault, 0) end
  return answer
end

local function exit_of(status)
  return status == 0 or nil, "exit", status
end

local File = { __name = "FILE*" }
File.__index = File

local function read_one(file, how)
  local text, from = file.text, file.at
  local last, past
  if type(how) == "number" then
    last = from + how - 1
  else
    how = match(how, "^%*?(.)")
    if how == "a" then
      file.at = #text + 1
      return sub(text, from)
    elseif how == "n" then
      local word, after = match(text, "^%s*([-+]?[%x.xX]*)()", from)
      file.at = after
      return tonumber(word)
    elseif how ~= "l" and how ~= "L" then
      error("bad argument to 'read' (invalid format)", 0)
    end
    past = find(text, "\n", from, true) or #text + 1
    last = how == "L" and past or past - 1
  end
  if from > #text then return nil end
  file.at = (past or last) + 1
  return sub(text, from, last)
end

function File:read(how, ...)
  local value = read_one(self, how or "l")
  if value == nil or ... == nil then return value end
  return value, self:read(...)
end

function File:lines(how)
  return function() return self:read(how) end
end

function File:write(...)
  if not self.sink then return nil, "Bad file descriptor", 9 end
  local failure = self.sink(table.concat({ ... }))
  if failure then return nil, failure end
  return self
end

function File:seek(whence, offset)
  local base = ({ set = 0, cur = self.at - 1, ["end"] = #self.text })[whence or "cur"]
  self.at = base + (offset or 0) + 1
  return self.at - 1
end

function File:close()
  if self.status then return exit_of(self.status) end
  return true
end

function File:flush() return self end
File.setvbuf, File.__close = File.flush, File.close

local function file(fields)
  fields.text, fields.at = fields.text or "", 1
  return setmetatable(fields, File)
end

local function open(path, mode)
  local verb = ({ r = "read", w = "write", a = "append" })[sub(mode or "r", 1, 1)]
  if not verb or find(mode or "", "r+", 1, true) then error("a policy opens a file with r, w or a", 0) end
  local answer = ask(verb, path, "")
  if answer.failure then return nil, path .. ": " .. answer.failure, 2 end
  if verb == "read" then return file({ text = answer.data }) end
  return file({ sink = function(text) return ask("append", path, text).failure end })
end

function host.read(path)
  return ask("read", path).data
end

local log = file({ sink = function(text) host.log((string.gsub(text, "\n$", ""))) end })

host.io = {
  open = open,
  stdout = log,
  stderr = log,
  close = function(opened) return opened:close() end,
  write = function(...) return log:write(...) end,
  lines = function(path, how) return assert(open(path)):lines(how) end,
  type = function(value) return getmetatable(value) == File and "file" or nil end,
  popen = function(command, mode)
    if (mode or "r") ~= "r" then error("a policy can only read from a command", 0) end
    local answer = ask("run", command)
    if answer.failure then return nil, answer.failure end
    return file({ text = answer.data, status = answer.status })
  end,
}

-- Seconds since 1970 of a date in the lab's time zone.
local function seconds(date)
  local month = date.month + 9
  local year = date.year - 1 + month // 12
  local days = year * 365 + year // 4 - year // 100 + year // 400 + (month % 12 * 153 + 2) // 5 + date.day - 719469
  return math.tointeger(days * 86400 + (date.hour or 12) * 3600 + (date.min or 0) * 60 + (date.sec or 0) - call.zone)
end

-- The clock stands at the moment of the submission.
host.os = {
  time = function(date) return date and seconds(date) or call.now end,
  clock = function() return 0.0 end,
  difftime = function(later, earlier) return later - earlier + 0.0 end,
  date = function(pattern, time)
    local utc, rest = match(pattern or "%c", "^(!?)(.*)$")
    return os.date("!" .. rest, (time or call.now) + (utc == "" and call.zone or 0))
  end,
  getenv = function(name) return ask("env", name).data end,
  execute = function(command)
    if command == nil then return true end
    return exit_of(ask("run", command).status or 127)
  end,
  remove = function(path)
    local failure = ask("remove", path, "").failure
    if failure then return nil, path .. ": " .. failure, 2 end
    return true
  end,
}

return host
