local numbers = { 0, 1, -1, 7, -7, 3, 0.5, -2.5, 8.0, 1e15, 1 << 53, math.maxinteger, math.mininteger }
local function show(ok, n)
  if not ok then return "error" end
  if n ~= n then return "nan" end
  if math.type(n) ~= "float" then return tostring(n) end
  return math.abs(n) == math.huge and (n > 0 and "inf" or "-inf") or ("%.9e"):format(n + 0.0)
end
local operations = {
  function(a, b) return a + b end, function(a, b) return a * b end, function(a, b) return a / b end,
  function(a, b) return a // b end, function(a, b) return a % b end, function(a, b) return a << b end,
  function(a, b) return a < b end, function(a, b) return a == b end,
  math.fmod, math.max, math.min, math.floor, math.ceil, math.abs, math.modf,
}
for i, a in ipairs(numbers) do
  for j, b in ipairs(numbers) do
    local row = {}
    for k, operation in ipairs(operations) do row[k] = show(pcall(operation, a, b)) end
    print(i, j, table.concat(row, " "))
  end
end
