-- The `slurm` table: constants, and functions that speak to the user or the log.

local parts = ...
local job = parts.job

local MOST_LINES, LONGEST_LINE = 100, 4000

local slurm = {
  SUCCESS = 0, ERROR = -1, FAILURE = -1,
  NO_VAL8 = job.NO_VAL8, NO_VAL16 = job.NO_VAL16, NO_VAL = job.NO_VAL, NO_VAL64 = job.NO_VAL64,
  INFINITE = 0xffffffff, INFINITE64 = job.NO_VAL64, MEM_PER_CPU = job.MEM_PER_CPU, NICE_OFFSET = 0x80000000,
  JOB_SHARED_NONE = 0, JOB_SHARED_OK = 1, JOB_SHARED_USER = 2, JOB_SHARED_MCS = 3,
  MAIL_JOB_BEGIN = 1, MAIL_JOB_END = 2, MAIL_JOB_FAIL = 4, MAIL_JOB_REQUEUE = 8, MAIL_JOB_TIME100 = 16,
  MAIL_JOB_TIME90 = 32, MAIL_JOB_TIME80 = 64, MAIL_JOB_TIME50 = 128, MAIL_JOB_STAGE_OUT = 256,
  MAIL_INVALID_DEPEND = 1024,
}

-- As nil, a code that is unknown here would accept the job that it was meant to refuse.
local codes

setmetatable(slurm, {
  __index = function(_, name)
    local word = string.match(tostring(name), "^ESLURM_([%u%d_]+)$")
    return word and (tonumber(string.match(codes, "\n" .. word .. " (%d+)")) or -1)
  end,
})

local said

local function speaker(channel)
  return function(text)
    local lines = said[channel]
    if #lines < MOST_LINES then lines[#lines + 1] = string.sub(tostring(text), 1, LONGEST_LINE) end
  end
end

local tell, log = speaker("messages"), speaker("log")
parts.host.log = log

local function formatting(speak, prefix)
  return function(text, ...)
    -- A job's name is often pasted into the pattern, and a % in it must not be an error.
    local went_well, line = pcall(parts.library.format, text, ...)
    speak(prefix .. (went_well and line or select("#", ...) == 0 and tostring(text) or error(line, 0)))
  end
end

slurm.user_msg, slurm.log_user = tell, formatting(tell, "")
slurm.log_info, slurm.log_error = formatting(log, ""), formatting(log, "error: ")
for _, level in ipairs({ "verbose", "debug", "debug2", "debug3", "debug4" }) do
  slurm["log_" .. level] = formatting(log, "debug: ")
end
function slurm.log(level, text) log((level > 0 and "debug: " or "") .. text) end
function slurm.error(text) log("error: " .. text) end

function slurm.time_str2mins(text)
  if text == "-1" or string.upper(text) == "INFINITE" or string.upper(text) == "UNLIMITED" then return slurm.INFINITE end
  local days, rest = string.match(text, "^(%d+)%-(.*)$")
  local fields = {}
  for field in string.gmatch((rest or text) .. ":", "([^:]*):") do
    if not string.find(field, "^%d+$") or #fields == 3 then return slurm.NO_VAL end
    fields[#fields + 1] = tonumber(field)
  end
  if not days and #fields < 3 then table.insert(fields, 1, 0) end
  return (tonumber(days) or 0) * 1440 + fields[1] * 60 + (fields[2] or 0) + ((fields[3] or 0) + 59) // 60
end

-- The lab's view is sent only to a script that names it.
local function sent(value, name)
  return value or error(name .. " is there only for a script that names it", 0)
end

return {
  -- What is said from now on is added to the table that this returns.
  listen = function()
    said = { messages = {}, log = {} }
    return said
  end,

  install = function(globals, call)
    codes = call.codes
    globals.slurm = parts.library.overlay(slurm)
    globals.slurm.CLUSTER_NAME, globals.slurm.reservations = call.cluster, call.reservations or {}
    if call.jobs then
      globals.slurm.jobs = {}
      for _, record in ipairs(call.jobs) do globals.slurm.jobs[tostring(record.job_id)] = job.record(record) end
    end
    globals.rota = { gpus = job.gpus, cards = function() return sent(call.cards, "rota.cards") end }
    function globals.print(...)
      local words = table.pack(...)
      for at = 1, words.n do words[at] = tostring(words[at]) end
      log(table.concat(words, "\t"))
    end
  end,
}
