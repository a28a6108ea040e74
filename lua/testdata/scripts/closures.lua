local function counter()
  local n = 0
  return function() n = n + 1 return n end, function() return n end
end
local bump, peek = counter()
bump() bump()
local fns = {}
for i = 1, 3 do fns[i] = function() return i * 10 end end
print(peek(), counter()(), fns[1](), fns[2](), fns[3]())
