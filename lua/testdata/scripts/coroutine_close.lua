local function resource(name, fault)
  return setmetatable({}, { __close = function(_, err)
    print("close", name, err, pcall(error, "caught", 0))
    if fault then error(fault, 0) end
  end })
end
local function suspended(fault)
  local co = coroutine.create(function()
    local outer <close> = resource("outer")
    pcall(function()
      local inner <close> = resource("inner", fault)
      coroutine.yield()
    end)
    print("not reached")
  end)
  coroutine.resume(co)
  return co
end
local co = suspended()
print(coroutine.close(co))
print(coroutine.status(co), coroutine.close(co), coroutine.close(coroutine.create(print)))
print(coroutine.close(suspended("fault")))
