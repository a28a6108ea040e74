local packed = string.pack("<i4>I2zs1d", -2, 513, "abc", "de", 1.5)
print(#packed, packed:byte(1, 6))
print(string.unpack("<i4>I2zs1d", packed))
print(string.packsize("<i4i8"))
