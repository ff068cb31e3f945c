local gres = {}

-- nil if no field speaks of GPUs.
function gres.has_gpu(job)
  local answer
  for _, field in ipairs({ "tres_per_node", "tres_per_job", "tres_per_task", "tres_per_socket" }) do
    for item in string.gmatch(job[field] or "", "[^,]+") do
      if string.find(item .. ":", "%f[%w]gpu:") then
        answer = answer or not string.find(item, ":0$")
      end
    end
  end
  return answer
end

return gres
