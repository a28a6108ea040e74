local t = { "b", "d" }
table.insert(t, "e") table.insert(t, 1, "a") table.insert(t, 3, "c")
print(table.concat(t, ","), table.remove(t), table.remove(t, 1), #t, table.remove({}))
print(table.concat(table.move({ 1, 2, 3 }, 1, 3, 2), ","), table.concat(t, "", 2, 3))
local keys = { [1.0] = "one", [true] = "yes" }
print(keys[1], keys[true], next({}), rawlen(t), rawequal(t, t))
for key in pairs(keys) do keys[key] = nil end
print(next(keys))
