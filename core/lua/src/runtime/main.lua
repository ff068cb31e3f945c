-- One call: load the script afresh, enter it, and report what it did.

local parts = ...
local library, host, job = parts.library, parts.host, parts.job

local programs, result, said, before, after = {}, nil, nil, nil, nil

local function copy(items)
  local other = {}
  for key, value in next, items do other[key] = value end
  return other
end

local function globals_for(program, call)
  local globals = library.fresh()
  host.begin(call)
  math.randomseed(call.now)
  globals.io, globals.os = library.overlay(host.io), library.overlay(host.os)
  parts.slurm.install(globals, call)
  parts.modules.install(globals, program, function(name)
    if name == "luaunit" then return parts.luaunit.module end
    return (name == "os" or name == "io" or name == "string" or name == "table" or name == "math") and globals[name] or nil
  end)
  return globals
end

local function enter(globals, name, ...)
  if type(globals[name]) ~= "function" then error("the script does not define " .. name, 0) end
  local code = globals[name](...)
  if tonumber(code) then return math.tointeger((math.modf(tonumber(code)))) or -1 end
  host.log("warning: " .. name .. " returned " .. tostring(code) .. " and no number, which accepts the job")
  return 0
end

local function judge(globals, values, record, call)
  local description = job.description(values, function(name, is_taken)
    local writer = debug.getinfo(3, "Sl")
    local place = writer.short_src .. ":" .. writer.currentline
    result.places[tostring(name)] = place
    if not is_taken then host.log("warning: " .. place .. ": job_desc." .. tostring(name) .. " cannot be set") end
  end)
  if record then
    return enter(globals, "slurm_job_modify", description, job.record(record), call.partitions, call.uid), description
  end
  return enter(globals, "slurm_job_submit", description, call.partitions, call.uid), description
end

local entries = {}

function entries.check(globals, call, program)
  parts.modules.check(program, call.main, {})
  for _, name in ipairs({ "slurm_job_submit", "slurm_job_modify" }) do
    if type(globals[name]) ~= "function" then error(call.main .. " does not define " .. name, 0) end
  end
end

function entries.judge(globals, call)
  said, before = parts.slurm.listen(), call.job
  before.script = call.script
  after = copy(before)
  before.environment = call.environment or {}
  after.environment = copy(before.environment)
  if call.argv then after.argv = table.move(call.argv, 1, #call.argv, 0, {}) end
  result.code = judge(globals, after, call.record, call)
end

-- What a file of tests gets besides the policy.
local function equip(globals, call)
  local function try(fields, record, context)
    local heard, values = parts.slurm.listen(), job.values(fields)
    context = context or {}
    local uid = context.uid or values.user_id or call.uid
    values.user_id, values.user_name = values.user_id or uid, values.user_name or "user"
    local setting = { partitions = context.partitions or call.partitions, uid = uid }
    local code, description = judge(globals, values, record and job.values(record), setting)
    return { accepted = code == 0, code = code, message = table.concat(heard.messages, "\n"), log = heard.log, job = description }
  end
  local rota = globals.rota
  rota.files, rota.commands, rota.env, rota.partitions = call.answers.files, call.answers.commands, call.answers.env, call.partitions
  function rota.job(fields) return job.description(job.values(fields), function() end) end
  function rota.submit(fields, context) return try(fields, nil, context) end
  function rota.modify(fields, record, context) return try(fields, record or {}, context) end
  globals.arg = { [0] = call.tests }
  function globals.os.exit(code)
    if code ~= nil and code ~= 0 and code ~= true then error("os.exit(" .. tostring(code) .. ")", 0) end
  end
end

function entries.list(globals)
  result.tests = parts.luaunit.names(globals)
end

function entries.test(globals, call)
  parts.luaunit.run(globals, call.test)
end

return {
  define = function(id, files)
    programs[id] = { files = files, compiled = {} }
  end,

  run = function(id, call)
    result, said, before = { places = {} }, parts.slurm.listen(), nil
    job.declare(call.option_types)
    local globals = globals_for(programs[id], call)
    if call.tests then equip(globals, call) end
    globals.dofile(call.main)
    if call.tests then globals.dofile(call.tests) end
    entries[call.entry](globals, call, programs[id])
  end,

  report = function(went_well)
    result.messages, result.log, result.code = said.messages, said.log, result.code or 0
    if went_well and before then
      result.changes, result.environment = job.changes(before, after), job.changes(before.environment, after.environment)
    end
    return result
  end,
}
