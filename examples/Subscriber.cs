// Reads pilotd's bus with NetMQ and JSON alone. Untested: it has not been compiled or run.
// Set publish = "tcp://127.0.0.1:5556" under [bus], then: dotnet add package NetMQ
using System;
using System.Collections.Generic;
using System.Text;
using System.Text.Json;
using NetMQ;
using NetMQ.Sockets;

const string endpoint = "tcp://127.0.0.1:5556";
using var socket = new SubscriberSocket();
socket.Connect(endpoint);
socket.Subscribe("health/"); // published every second, so it serves as a heartbeat
socket.Subscribe("intent/");
socket.Subscribe("signal/ecg/");
var frames = new List<byte[]>();
while (true)
{
    if (!socket.TryReceiveMultipartBytes(TimeSpan.FromSeconds(30), ref frames))
    {
        // The daemon's host may have lost power, which leaves the old connection open.
        socket.Disconnect(endpoint);
        socket.Connect(endpoint);
        continue;
    }
    var topic = Encoding.UTF8.GetString(frames[0]);
    if (topic == "health/") continue;
    using var header = JsonDocument.Parse(frames[1]);
    var message = header.RootElement;
    var t = message.GetProperty("t").GetDouble();
    if (!message.GetProperty("valid").GetBoolean())
        Console.WriteLine($"{topic} {t:F3} invalid: {message.GetProperty("reason")}");
    else if (frames.Count == 3) // n stamps, then the values; signal/ is always float64
        Console.WriteLine($"{topic} {t:F3} {BitConverter.ToDouble(frames[2], frames[2].Length - 8)}");
    else
        Console.WriteLine($"{topic} {t:F3} {message.GetProperty("label")}");
}
