local s = "Hello, World"
print(#s, s:upper(), s:lower(), s:reverse(), s:len())
print(s:sub(1, 5), s:sub(-5), s:sub(8, 100), s:sub(5, 2), s:byte(1, 3))
print(string.char(76, 117, 97), ("ab"):rep(3, "-"), ("x"):rep(0), ("x"):rep(-1), string.rep(7, 2))
print("a" < "b", "Z" < "a", "10" < "9", "a\tb\65\x41\u{48}\z
       c", [==[
long ]] string]==])
