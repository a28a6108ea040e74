print(math.floor(-2.5), math.ceil(2.1), math.abs(-3), math.max(1, 2.5, 2), math.min(3, 1, 2))
print(math.sqrt(16), math.fmod(7, 3), math.fmod(-7, 3), math.tointeger(3.0), math.tointeger(3.5))
print(math.type(1), math.type(1.0), math.type("1"), math.ult(1, -1))
print(("%.6f %.6f %.6f %.6f"):format(math.pi, math.sin(1), math.exp(1), math.log(8, 2)))
for _ = 1, 100 do
  local n = math.random(3, 5)
  assert(n >= 3 and n <= 5)
end
