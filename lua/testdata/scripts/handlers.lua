local function tagged(tag) return function(e) return tag .. ":" .. tostring(e) end end
local co = coroutine.wrap(function()
  return xpcall(function() coroutine.yield() error("late", 0) end, tagged("coroutine"))
end)
print(xpcall(function() co() error("early", 0) end, tagged("main")))
print(co())
print(xpcall(coroutine.resume, tagged("unused"), coroutine.create(function() error("own", 0) end)))
print(xpcall(coroutine.wrap(function() error(7) end), tagged("wrap")))
