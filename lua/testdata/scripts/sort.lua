local seed, numbers = 42, {}
for i = 1, 500 do
  seed = (seed * 1103515245 + 12345) % 2147483648
  numbers[i] = seed % 1000
end
table.sort(numbers)
print(table.concat(numbers, " ", 1, 20))
table.sort(numbers, function(a, b) return a > b end)
print(table.concat(numbers, " ", 1, 20), (pcall(table.sort, { 1, "a", 2 })))
