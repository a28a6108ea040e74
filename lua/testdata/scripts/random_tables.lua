local seed = 2
local function random(n)
  seed = (seed * 1103515245 + 12345) % 2147483648
  return seed // 65536 % n + 1
end
for _ = 1, 200 do
  local list, set = {}, {}
  for step = 1, random(60) do
    if random(3) > 1 then table.insert(list, random(#list + 1), step)
    elseif #list > 0 then table.remove(list, random(#list)) end
    local keys = { step, random(40), random(40) + 0.0, -random(5), "k" .. random(20), random(9) / 2 }
    local key = keys[random(#keys)]
    set[key] = random(5) > 1 and step or nil
  end
  local visited, sum, left = 0, 0, 0
  for key, value in pairs(set) do
    visited, sum = visited + 1, sum + value
    if value % 3 > 0 then set[key] = nil else set[key] = value + 1 end
  end
  for _, value in pairs(set) do left = left + value end
  print(table.concat(list, ","), visited, sum, left)
end
