local seen = {}
for i = 10, 1, -3 do seen[#seen + 1] = i end
for x = 0, 1, 0.25 do seen[#seen + 1] = x end
local n = 0
while true do n = n + 1 if n == 3 then break end end
repeat local done = n >= 5; n = n + 1 until done
for i = 1, 5 do
  if i % 2 == 0 then goto continue end
  seen[#seen + 1] = i
  ::continue::
end
print(table.concat(seen, " "), n, nil and 1, false or "x", 0 and "zero")
