local lu = require("luaunit")

TestUpdates = {}

function TestUpdates:setUp()
  self.interactive = { comment = "interactive", time_limit = 60 }
end

function TestUpdates:testCannotLengthenAnInteractiveJob()
  lu.assertEquals(rota.modify({ time_limit = 600 }, self.interactive).job.time_limit, 240)
end

function TestUpdates:testCannotRemoveTheMark()
  lu.assertEquals(rota.modify({ comment = "x" }, self.interactive).job.comment, "interactive")
end

function TestUpdates:testRootMay()
  local result = rota.modify({ time_limit = 600 }, self.interactive, { uid = 0 })
  lu.assertEquals(result.job.time_limit, 600)
end

os.exit(lu.LuaUnit.run())
