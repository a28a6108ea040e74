shared = 5
local env = { shared = 6 }
print(load("return shared")(), load("made = shared return made", "=x", "t", env)(), env.made, made)
local pieces = { "return ", "... + ", "1" }
print(load(function() return table.remove(pieces, 1) end)(41))
print((load("return +")), (load("return 1", "text", "b")))
print(select(2, pcall(load("error('x')", "=named"))))
