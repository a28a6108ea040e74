local function permutations(list, n)
  if n == 1 then coroutine.yield(table.concat(list)) end
  for i = 1, n > 1 and n or 0 do
    list[n], list[i] = list[i], list[n]
    permutations(list, n - 1)
    list[n], list[i] = list[i], list[n]
  end
end
for p in coroutine.wrap(function() permutations({ "a", "b", "c" }, 3) end) do print(p) end
