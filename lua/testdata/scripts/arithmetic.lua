print(7 + 2, 7 - 2, 7 * 2, 7 / 2, 7 // 2, 7 % 2, 2 ^ 10, -7 // 2, -7 % 2, 7 % -2)
print(7.5 // 2, 7.5 % 2, 1 == 1.0, 10 / 2, "10" + 5, "3" * "4", 10 .. 20)
print(math.maxinteger + 1 == math.mininteger, 0x10, 1e3, 0x.8p1)
print((pcall(function() return 1 // 0 end)), (pcall(function() return 1 % 0 end)))
