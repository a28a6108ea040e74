local size, cells = 6, { [1] = true, [8] = true, [12] = true, [13] = true, [14] = true }
for _ = 1, 8 do
  local following = {}
  for at = 0, size * size - 1 do
    local around = 0
    for dy = -1, 1 do
      for dx = -1, 1 do
        if (dx ~= 0 or dy ~= 0) and cells[(at // size + dy) % size * size + (at + dx) % size] then around = around + 1 end
      end
    end
    following[at] = around == 3 or around == 2 and cells[at] or nil
  end
  cells = following
end
for y = 0, size - 1 do
  local row = ""
  for x = 0, size - 1 do row = row .. (cells[y * size + x] and "#" or ".") end
  print(row)
end
