local function resource(name)
  return setmetatable({}, { __close = function(_, err) print("close", name, err) end })
end
do
  local a <close> = resource("a")
  local b <close> = resource("b")
  local limit <const> = 3
  print(limit)
end
print(pcall(function()
  local c <close> = resource("c")
  error("boom", 0)
end))
local last <close> = resource("last")
setmetatable({}, { __gc = function() print("collected") end })
