local print = print
do
  local _ENV = { x = 1 }
  y = x + 1
  print(x, y, math)
end
local function within(_ENV) return a + b end
print(x, y, within { a = 1, b = 2 }, _G == _ENV, _G._G == _G)
function string.shout(s) return s:upper() .. "!" end
print(("hi"):shout())
