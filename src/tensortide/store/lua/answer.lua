#!lua flags=allow-oom
-- ARGV: a request's token, for how many seconds its answer is kept, and the answer.
redis.call('HDEL', prefix .. 'requests', ARGV[1])
redis.call('SET', prefix .. 'answer:' .. ARGV[1], ARGV[3], 'EX', ARGV[2])
