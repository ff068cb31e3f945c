-- A GPU job that names no partition goes to the one with the smallest card that suits it.

local function best_partition(vram_mib)
  local best
  for _, card in ipairs(rota.cards()) do
    -- A card reports a little less than its box says, and people ask for the latter.
    local suits = math.max(card.vram_mib, card.sold_as_mib) >= vram_mib
    if suits and card.partitions[1] and (not best or card.vram_mib < best.vram_mib) then
      best = card
    end
  end
  return best and best.partitions[1]
end

local function route(job_desc)
  if job_desc.partition or not job_desc.vram_mib then
    return slurm.SUCCESS
  end
  local partition = best_partition(job_desc.vram_mib)
  if not partition then
    slurm.log_user("No card here has %u MiB.", job_desc.vram_mib)
    return slurm.ESLURM_INVALID_GRES
  end
  job_desc.partition = partition
  return slurm.SUCCESS
end

function slurm_job_submit(job_desc, part_list, submit_uid)
  return route(job_desc)
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
  return route(job_desc)
end
