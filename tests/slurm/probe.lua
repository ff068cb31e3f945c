-- Tells the user what a policy sees, for `seen` in prelude.sh.

local probe = {}

probe.REQUEST = [[account partition qos time_limit begin_time gres tres_per_node tres_per_job
  tres_per_socket tres_per_task cpus_per_tres mem_per_tres min_nodes max_nodes num_tasks
  ntasks_per_node ntasks_per_socket threads_per_core cpus_per_task min_cpus max_cpus pn_min_cpus
  pn_min_memory min_mem_per_node min_mem_per_cpu pn_min_tmp_disk features shared requeue priority
  comment admin_comment reservation licenses network req_switch req_nodes exc_nodes wckey mail_user
  mail_type dependency array_inx std_out std_err]]

local UNSET = { [slurm.NO_VAL16] = "NO_VAL16", [slurm.NO_VAL] = "NO_VAL", [slurm.NO_VAL64] = "NO_VAL64" }

-- Each of those fields, as name=value.
function probe.all(record, names)
  return (string.gsub(names, "%s*(%S+)", function(name)
    return " " .. name .. "=" .. (UNSET[record[name]] or tostring(record[name]))
  end))
end

-- Only those that are set.
function probe.given(record, names)
  local words = {}
  for name in string.gmatch(names or probe.REQUEST, "%S+") do
    local value = record[name]
    local is_default = value == 0 and (name == "begin_time" or name == "mail_type")
    if value ~= nil and not UNSET[value] and not is_default then
      words[#words + 1] = name .. "=" .. tostring(value)
    end
  end
  return table.concat(words, " ")
end

function probe.each(record, names)
  for word in string.gmatch(probe.all(record, names), "%S+") do slurm.log_user("seen: %s", word) end
end

function probe.set(record, names) slurm.log_user("seen: %s", probe.given(record, names)) end

return probe
