local data = { answer = 42 }
local frozen = setmetatable({}, {
  __index = data,
  __newindex = function(_, key) error("read-only: " .. key, 0) end,
  __pairs = function() return next, data end,
  __metatable = "locked",
})
print(frozen.answer, getmetatable(frozen), pcall(function() frozen.answer = 1 end))
for key, value in pairs(frozen) do print(key, value) end
print((pcall(setmetatable, frozen, {})))
