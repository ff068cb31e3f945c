-- An interactive job has at most one GPU, for at most four hours. It is known by having no script.

local MOST_GPUS, MOST_MINUTES = 1, 4 * 60
local MARK = "interactive"

local function cap(job_desc, minutes)
  if rota.gpus(job_desc) > MOST_GPUS then
    slurm.log_user("An interactive job has at most %d GPU. For more, use `rota submit`.", MOST_GPUS)
    return slurm.ESLURM_INVALID_GRES
  end
  if minutes > MOST_MINUTES then
    slurm.log_user("An interactive job ends after %d minutes.", MOST_MINUTES)
    job_desc.time_limit = MOST_MINUTES
  end
  job_desc.comment = MARK
  return slurm.SUCCESS
end

function slurm_job_submit(job_desc, part_list, submit_uid)
  if job_desc.script then
    return slurm.SUCCESS
  end
  return cap(job_desc, job_desc.time_limit)
end

-- job_rec has no script, so the comment tells.
function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
  if job_rec.comment ~= MARK or modify_uid == 0 then
    return slurm.SUCCESS
  end
  return cap(job_desc, job_desc.time_limit == slurm.NO_VAL and job_rec.time_limit or job_desc.time_limit)
end
