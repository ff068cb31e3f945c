-- The GPU partitions are for jobs that use a GPU. It uses nothing that Slurm lacks.

local gres = require("gres")

local GPU_PARTITIONS = { gpu = true, ["gpu-long"] = true }

local function default_partition(part_list)
  for name, partition in pairs(part_list) do
    if partition.flag_default == 1 then
      return name
    end
  end
end

local function check(partitions, has_gpu)
  for name in string.gmatch(partitions, "[^,]+") do
    if GPU_PARTITIONS[name] and not has_gpu then
      slurm.log_user("Partition %s is for jobs with a GPU. Ask for one, or name another.", name)
      return slurm.ESLURM_INVALID_GRES or 2072 -- Slurm 22.05 lacks the name
    end
  end
  return slurm.SUCCESS
end

function slurm_job_submit(job_desc, part_list, submit_uid)
  return check(job_desc.partition or default_partition(part_list), gres.has_gpu(job_desc))
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
  local has_gpu = gres.has_gpu(job_desc)
  if has_gpu == nil then
    has_gpu = gres.has_gpu(job_rec)
  end
  return check(job_desc.partition or job_rec.partition, has_gpu)
end
