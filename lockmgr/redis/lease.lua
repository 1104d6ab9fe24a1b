-- Every operation on one lease, as one atomic script.
--
-- KEYS[1] holds "asks holder waiter waiter ..." and expires with the lease.
-- The reply is {milliseconds left, that value}, as they are afterwards.
local key = KEYS[1]
local operation, me, lease, offer, channels = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]

-- A key lingers through the millisecond in which it has no time left.
local value = redis.call('PTTL', key) > 0 and redis.call('GET', key) or ''
local line = {}
for word in string.gmatch(value, '%S+') do
  line[#line + 1] = word
end
local asks = tonumber(table.remove(line, 1) or 0)
local holder = table.remove(line, 1)

local function save(ttl)
  ttl = ttl or math.max(redis.call('PTTL', key), 1)
  redis.call('SET', key, asks .. ' ' .. holder .. ' ' .. table.concat(line, ' '), 'PX', ttl)
end

-- pcall: a user who may not publish still locks, and the others poll.
local function wake_holder()
  redis.pcall('PUBLISH', channels .. holder, key)
end

local function ask()
  asks = asks + 1
  save()
  wake_holder()
end

local place
for i, waiter in ipairs(line) do
  if waiter == me then place = i end
end

if operation == 'acquire' then
  if not holder or holder == me then
    holder = me
    save(lease)
  else
    if not place then line[#line + 1] = me end
    ask()
  end
elseif operation == 'renew' then
  if holder == me then save(lease) end
elseif operation == 'nudge' then
  if holder then ask() end
elseif operation == 'release' then
  if holder == me and #line == 0 then
    redis.call('DEL', key)
  elseif holder == me then
    holder, asks = table.remove(line, 1), 0
    save(offer)
    wake_holder()
  elseif place then
    table.remove(line, place)
    save()
  end
end

return {tostring(redis.call('PTTL', key)), redis.call('GET', key) or ''}
