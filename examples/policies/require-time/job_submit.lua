-- Every job needs a time limit, since backfill has nothing else to plan by.

local function refuse()
  slurm.log_user("Give a time limit, as in --time 2h. An honest one lets a job start sooner.")
  return slurm.ESLURM_INVALID_TIME_LIMIT
end

function slurm_job_submit(job_desc, part_list, submit_uid)
  if job_desc.time_limit == slurm.NO_VAL or job_desc.time_limit == slurm.INFINITE then
    return refuse()
  end
  return slurm.SUCCESS
end

-- An update sets only what it changes, so here NO_VAL keeps the job's limit.
function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
  if job_desc.time_limit == slurm.INFINITE and modify_uid ~= 0 then
    return refuse()
  end
  return slurm.SUCCESS
end
