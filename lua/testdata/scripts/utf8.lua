local s = "héllo, 世界"
print(#s, utf8.len(s), utf8.char(72, 228, 8364), (utf8.offset(s, 3)), utf8.codepoint(s, 1, 3))
for at, code in utf8.codes("aé世") do print(at, code) end
for char in s:gmatch(utf8.charpattern) do print(char) end
print(utf8.len("a\xff"))
