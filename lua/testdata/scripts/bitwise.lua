print(5 & 3, 5 | 3, 5 ~ 3, ~5, 1 << 62, 1 << 64, -1 >> 1, 256 >> 4, 3.0 | 0)
local crc = 0xFFFFFFFF
for _, byte in ipairs { ("123456789"):byte(1, -1) } do
  crc = crc ~ byte
  for _ = 1, 8 do crc = (crc >> 1) ~ (0xEDB88320 & -(crc & 1)) end
end
print(("%08x"):format(crc ~ 0xFFFFFFFF))
