print(tonumber("42"), tonumber(" 4.5 "), tonumber("0x1F"), tonumber("1e2"), tonumber("abc"), tonumber(""))
print(tonumber("ff", 16), tonumber("101", 2), tonumber("z", 36), tonumber("8", 8))
print(tostring(nil), tostring(true), tostring(12), tostring(-0.5), tostring(3.0))
print(type(nil), type(1), type("s"), type({}), type(print), type(coroutine.create(print)))
