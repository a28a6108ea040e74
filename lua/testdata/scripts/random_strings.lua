local seed = 1
local function pick(list)
  seed = (seed * 1103515245 + 12345) % 2147483648
  return list[seed // 65536 % #list + 1]
end
local function join(list, lengths)
  local text = ""
  for _ = 1, pick(lengths) do text = text .. pick(list) end
  return text
end
local items = { "a", "b", ".", "%s*", "%a+", "a-", "b?", ".-", "[ab]*", "[^a]", "(a*)", "(%w)", "()", "%b()", "%f[%w]", "%d" }
local places = { -20, -3, -1, 0, 1, 2, 4, 9, 20 }
for _ = 1, 1500 do
  local text = join({ "a", "b", " ", "1", "(", ")", "ab" }, { 0, 1, 3, 5, 8 })
  local body = join(items, { 0, 1, 2, 3 }) .. pick { "", "", "$" }
  local pattern = pick { "", "", "^" } .. body
  local i, j = pick(places), pick(places)
  local found = {}
  for first in text:gmatch(body, i) do found[#found + 1] = first end
  print(text, pattern, i, j, "gmatch", table.concat(found, ","))
  print("find", text:find(pattern, i))
  print("plain", text:find(pick { "", "a", "ab", "(" }, i, true))
  print("match", text:match(pattern, i))
  print("gsub", text:gsub(pattern, pick { "", "x", "<%0>", "%1%%", { a = "A", b = false }, string.upper }, pick { 0, 1, 2, 99, 99 }))
  print("sub", text:sub(i, j), text:byte(i, j))
end
