-- `job_desc` and `job_rec`: Slurm's fields over a table that holds only what is set.

local job = { NO_VAL8 = 0xfe, NO_VAL16 = 0xfffe, NO_VAL = 0xfffffffe, NO_VAL64 = 2.0 ^ 64, MEM_PER_CPU = 2.0 ^ 63 }

-- Each field's type, and for a number what it reads as when it is not set.
local TYPES, UNSET = { gpu_share = "boolean" }, {}

local function declare(kind, unset, names)
  for name in string.gmatch(names, "%S+") do TYPES[name], UNSET[name] = kind, unset end
end

declare("string", nil, [[acctg_freq admin_comment batch_features burst_buffer clusters comment container
  cpus_per_tres exc_nodes extra licenses mail_user mem_per_tres network prefer req_nodes reservation script std_err
  std_in std_out tres_bind tres_freq tres_per_job tres_per_node tres_per_socket tres_per_task wckey work_dir]])
declare("number", job.NO_VAL, [[cpu_freq_gov cpu_freq_max cpu_freq_min delay_boot max_cpus max_nodes min_cpus
  min_nodes nice num_tasks pn_min_tmp_disk priority req_switch site_factor time_limit time_min wait4switch]])
declare("number", job.NO_VAL16, [[boards_per_node core_spec cores_per_socket cpus_per_task ntasks_per_board
  ntasks_per_core ntasks_per_gpu ntasks_per_node ntasks_per_socket ntasks_per_tres pn_min_cpus reboot requeue
  shared sockets_per_board sockets_per_node threads_per_core]])
declare("number", 0, "begin_time bitflags contiguous end_time immediate mail_type")
declare("number", nil, "min_mem_per_cpu min_mem_per_node vram_mib")

-- Adds the fields that Rota's table of job options declares, with their types.
local declared
function job.declare(types)
  if types == declared then return end
  for name, kind in string.gmatch(types, "(%S+):(%a+)") do TYPES[name] = kind end
  declared = types
end

-- Without these, the job would not be what the script meant.
local UNSUPPORTED = { licenses = true, burst_buffer = true, container = true }
local BEARS_ON_GPUS = { tres_per_job = true, tres_per_node = true, tres_per_task = true }
local ALIASES = { gres = "tres_per_node", oversubscribe = "shared", ntasks_per_gpu = "ntasks_per_tres" }

local function read(values, name)
  name = ALIASES[name] or name
  if name == "pn_min_memory" then
    return values.min_mem_per_node or values.min_mem_per_cpu and job.MEM_PER_CPU + values.min_mem_per_cpu or job.NO_VAL64
  end
  local value = values[name]
  if value == nil then return UNSET[name] end
  return value
end

-- Each way to say "not set" becomes nil.
local function checked(name, kind, value)
  if value == nil or value == "" or kind == "boolean" then return kind == "boolean" and value and true or nil end
  if kind == "string" and (type(value) == "string" or type(value) == "number") then return tostring(value) end
  local number = kind == "number" and tonumber(value)
  if not number then error("job_desc." .. name .. " takes a " .. kind .. ", not " .. tostring(value), 0) end
  if number == UNSET[name] or number == job.NO_VAL or number >= job.NO_VAL64 then return nil end
  return math.tointeger((math.modf(number))) or number
end

-- Says whether it is a field that a script may set.
local function write(values, name, value)
  if name == "pn_min_memory" then
    if value == read(values, name) then return true end
    value = checked(name, "number", value)
    local per_cpu = value and value >= job.MEM_PER_CPU and math.tointeger(value - job.MEM_PER_CPU)
    if per_cpu == 0 then error("adding MEM_PER_CPU has rounded the size to 0; set job_desc.min_mem_per_cpu", 0) end
    values.min_mem_per_cpu, values.min_mem_per_node = per_cpu or nil, not per_cpu and value or nil
  elseif not TYPES[name] then
    return false
  else
    value = checked(name, TYPES[name], value)
    if value and UNSUPPORTED[name] then error("job_desc." .. name .. " cannot be set: Rota has no such thing", 0) end
    if value ~= values[name] and BEARS_ON_GPUS[name] then values.total_gpus = nil end
    values[name] = value
    if values[name] and name == "min_mem_per_node" then values.min_mem_per_cpu = nil end
    if values[name] and name == "min_mem_per_cpu" then values.min_mem_per_node = nil end
  end
  return true
end

-- `wrote` hears of each assignment, and whether it was taken.
function job.description(values, wrote)
  return setmetatable({}, {
    __index = function(_, name) return read(values, name) end,
    __pairs = function() return next, values end,
    __newindex = function(_, name, value)
      name = ALIASES[name] or name
      wrote(name, write(values, name, value))
    end,
  })
end

-- For tests, which may also say who owns the job.
function job.values(given)
  local values = { min_cpus = 1, environment = {} }
  for name, value in pairs(given or {}) do
    if UNSUPPORTED[name] or not write(values, ALIASES[name] or name, value) then values[name] = value end
  end
  return values
end

function job.record(values)
  return setmetatable({}, {
    __index = function(_, name) return read(values, name) end,
    __newindex = function(_, name) error("job_rec." .. tostring(name) .. " cannot be set; set it in job_desc", 0) end,
  })
end

-- The entries that differ, with `false` for one that is gone.
function job.changes(before, after)
  local changes = {}
  for name, value in next, after do
    if before[name] ~= value and (type(value) == "string" or type(value) == "number" or value == true) then
      changes[tostring(name)] = value
    end
  end
  for name, value in next, before do
    if after[name] == nil and type(value) ~= "table" and name ~= "total_gpus" then changes[name] = false end
  end
  return changes
end

local function gpus_in(list)
  for item in string.gmatch(list or "", "[^,]+") do
    local rest = string.match(string.gsub(item, "^gres[:/]", "") .. ":", "^gpu[:=](.*)")
    if rest then
      local kind, count = string.match(rest, "^(.-):?(%d+):$")
      if not count or kind ~= "" and not string.find(rest, ":%d+:$") then kind, count = string.match(rest, "^[^:]*"), 1 end
      return tonumber(count), kind ~= "" and kind or nil
    end
  end
end

-- The whole job's GPUs, whichever option asked for them, and their type if it names one.
function job.gpus(desc)
  local function count(value, unset) return value ~= unset and value or nil end
  local nodes = count(desc.min_nodes, job.NO_VAL) or 1
  for _, way in ipairs({
    { desc.tres_per_job, 1 },
    { desc.tres_per_node, nodes },
    { desc.tres_per_task, count(desc.num_tasks, job.NO_VAL) or nodes },
  }) do
    local gpus, kind = gpus_in(way[1])
    if gpus then return math.max(gpus * way[2], desc.total_gpus or 0), kind end
  end
  return desc.total_gpus or 0
end

return job
