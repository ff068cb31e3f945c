-- `require`, `dofile` and `load`. They find the files that were read with the script, however the
-- path to them is written, and any other only where the host allows reading.

local parts = ...
local gsub, match = string.gsub, string.match

local function own_name(program, path)
  while path and not program.files[path] do path = match(path, "/(.*)") end
  return path
end

-- A file is compiled once, into a function that binds it to a call's globals.
local function binder(program, name)
  if not program.compiled[name] then
    local text = gsub(program.files[name], "^#", "--")
    local _, fault = load(text, "@" .. name, "t")
    if fault then return nil, fault end
    program.compiled[name] = assert(load("local _ENV = ... return function(...) " .. text .. "\nend", "@" .. name, "t"))
  end
  return program.compiled[name]
end

local function install(globals, program, builtin)
  local package = { path = "./?.lua;./?/init.lua", cpath = "", config = "/\n;\n?\n!\n-\n", loaded = {}, preload = {} }

  local function loadfile(path)
    local name = own_name(program, path)
    if name then
      local bind, fault = binder(program, name)
      return bind and bind(globals), fault
    end
    local text = parts.host.read(path)
    if not text then return nil, "cannot open " .. path end
    return load(text, "@" .. path, "t", globals)
  end

  local function find(name)
    local stem = gsub(name, "%.", "/")
    local paths = { stem .. ".lua", stem .. "/init.lua" }
    for template in string.gmatch(package.path, "[^;]+") do
      paths[#paths + 1] = gsub(template, "%?", function() return stem end)
    end
    for _, path in ipairs(paths) do
      if own_name(program, path) then return path end
    end
    for _, path in ipairs(paths) do
      local is_allowed, text = pcall(parts.host.read, path)
      if is_allowed and text then return path end
    end
    error("module '" .. name .. "' not found: there is no " .. paths[1] .. " beside the script, and modules in C cannot be loaded", 0)
  end

  function globals.require(name)
    if package.loaded[name] == nil then
      local value = builtin(name)
      if value == nil then
        local chunk, fault = package.preload[name], nil
        if not chunk then chunk, fault = loadfile(find(name)) end
        value = (chunk or error(fault, 0))(name)
      end
      if value ~= nil or package.loaded[name] == nil then package.loaded[name] = value == nil or value end
    end
    return package.loaded[name]
  end

  function globals.dofile(path)
    local chunk, fault = loadfile(path)
    return (chunk or error(fault, 0))()
  end

  function globals.load(text, name, _, environment)
    return load(text, name or "=(load)", "t", environment or globals)
  end

  globals.package, globals.loadfile, globals.loadstring = package, loadfile, globals.load
end

-- Compiles each file that one names, since a `require` inside a function runs only with a job.
local function check(program, name, seen)
  if seen[name] then return end
  seen[name] = true
  local _, fault = binder(program, name)
  if fault then error(fault, 0) end
  for verb, target in string.gmatch(program.files[name], "(%a+)[%s(,]*[\"']([%w_./-]+)[\"']") do
    local stem = gsub(target, "%.", "/")
    local other = verb == "require" and (own_name(program, stem .. ".lua") or own_name(program, stem .. "/init.lua"))
      or (verb == "dofile" or verb == "loadfile") and own_name(program, target)
    if other then check(program, other, seen) end
  end
end

return { install = install, check = check }
