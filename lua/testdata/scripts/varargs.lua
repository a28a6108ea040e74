local function count(...) return select("#", ...), ... end
print(count(nil, nil))
print((count(1, 2, 3)))
print(select(2, "a", "b", "c"))
print(select(-1, "a", "b", "c"))
local packed = table.pack(1, nil, 3)
print(packed.n, table.unpack(packed, 1, packed.n))
local a, b, c = (function() return 1, 2 end)()
a, b = b, a
print(a, b, c, #{ count(1, 2), count(1, 2) })
