std = "lua54"
max_line_length = 140
self = false

-- What a policy and its tests are given, and what they define.
local policy = {
  read_globals = { "slurm", "rota" },
  allow_defined_top = true,
  unused_args = false,
  ignore = { "131" },
}
files["examples"] = policy
files["tests"] = policy
